# An arrow flanker task (Hedge, Powell and Sumner, 2018, study 1), at the first of its two visits.
# The data are in the repository PerceptionCognitionLab/data0: pass them with --data.
data:
  stimulus: direction
  accuracy: correct
  only: {visit: 1}

model:
  family: race
  mu: 0 + accumulator + match * condition + (0 + accumulator + match * condition || person)
