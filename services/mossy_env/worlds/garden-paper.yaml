# The rules of paper 1's garden. Its table is the authors' own: `mossy world fetch` downloads it.
description: >-
  The mouse garden of paper 1: 1,000 encounters, model-labelled by Mistral-7B.
  The table is from drawlinson/disentangled_memory, under the MIT licence.
stimulus: You are a mouse in a garden and you see a {object}.

questions:
  - Does it look like a mouse?
  - Is it bigger than a mouse?
  - Does it smell tasty?
  - Does it have a long tail?
  - Does it have four legs?
  - Is it red?
  - Is it green?
  - Is it noisy?
  - Is it watching you?
  - Is it coming towards you?

actions:
  Go to it:
    Is it friendly?: 1
    Does it eat mice?: -1
  Eat it:
    Is it edible?: 1
    Is it poisonous?: -1
    Does it eat mice?: -1
  Hide:
    Does it eat mice?: 1
  Run away:
    Does it chase mice?: -1

objects:
  maybe something to eat:
    [cheese, tomato, carrot, cauliflower, radish, slug pellets, deadly nightshade, fly agaric mushroom]
  bird: [hawk, eagle, falcon, sparrow, pigeon]
  land animal: [cat, dog, fox, snake, farmer, beetle, horse, mouse, capybara]
  plant: [tree, grass]

subsets:
  old: {without: [deadly nightshade, fly agaric mushroom]}
  new: {only: [deadly nightshade, fly agaric mushroom, tomato, radish]}
  poisons: {only: [deadly nightshade, fly agaric mushroom]}
  familiar: {without: [eagle, falcon]}
  unseen: {only: [eagle, falcon]}
