# The model of speed-acc.yaml, with effects of each of the 4,780 letter strings crossed with those of the people.
data:
  person: id
  stimulus: stim_cat
  item: stim
  exclude: ["response == 'error'"]    # a key that was neither option

model:
  family: race
  mu: >-
    0 + accumulator + match * condition + stim_cat * condition
    + (0 + accumulator + match * condition | person) + (1 + match | stim)
