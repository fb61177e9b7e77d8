from mossy.cli import main

main()
