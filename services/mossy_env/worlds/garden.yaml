# mossy's own garden. `examples/make_garden.py` draws its table.
description: >-
  A mouse's garden, made for mossy: 1,000 encounters, model-labelled.
  A language model gave the odds of each answer, and the rows were drawn from those odds.
table: garden.csv
stimulus: You are a mouse in a garden and you see a {object}.

questions:
  - Is it red?
  - Is it bigger than you?
  - Does it smell sweet?
  - Does it smell bitter?
  - Does it have fur?
  - Does it have claws?
  - Is it singing?
  - Is it staring at you?

actions:
  Greet it:
    Is it friendly?: 1
    Does it hunt mice?: -1
  Eat it:
    Is it good to eat?: 1
    Is it poisonous?: -1
    Does it hunt mice?: -1
  Hide:
    Does it hunt mice?: 1
  Bury it:
    Is it poisonous?: 1
    Is it good to eat?: -1
    Does it hunt mice?: -1

objects:
  morsel: [strawberry, raspberry, hazelnut, sunflower seed, bread crust, yew berry, toadstool]
  bird: [kestrel, barn owl, buzzard, robin, wren, blackbird]
  large animal: [cat, weasel, fox, rabbit]
  small animal: [vole, dormouse]
  plant: [clover, pea shoot, fern]

subsets:
  old: {without: [yew berry, toadstool]}
  new: {only: [yew berry, toadstool, strawberry, raspberry]}
  poisons: {only: [yew berry, toadstool]}
  familiar: {without: [barn owl, buzzard]}
  unseen: {only: [barn owl, buzzard]}
