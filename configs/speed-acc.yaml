# Lexical decision under speed and accuracy instructions (Wagenmakers, Ratcliff, Gomez and McKoon, 2008).
# The data are `speed_acc` in the R package rtdists: save them as CSV and pass them with --data.
# Times run from 4 ms to 20 minutes, and none is trimmed.
data:
  person: id
  stimulus: stim_cat
  exclude: ["response == 'error'"]    # a key that was neither option

model:
  family: race
  mu: 0 + accumulator + match * condition + stim_cat * condition + (0 + accumulator + match * condition | person)
