environments:
  my/lights-v0:
    domain: tools
    tasks: {generator: lights:requests}
    interaction: {name: lights:Lights, max_turns: 4}

  my/lights-v1:
    extends: my/lights-v0
    interaction: {name: lights:MendedLights, max_turns: 4}
