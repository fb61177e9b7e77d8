services:
  orchestrator: {ports: !override ["127.0.0.1::8000"]}
  stm: {ports: !reset []}
  ltm: {ports: !reset []}
  env: {ports: !reset []}
