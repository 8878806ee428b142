# The model of race-test.yaml on nine of Raven's matrices (Zorowitz, Chierchia, Blakemore and Daw, 2023).
# The data are in the repository ndawlab/mars-irt: pass them with --data.
data:
  person: subject
  item: stimulus
  stimulus: correct
  response: choice
  timeout: missing(choice)
  deadline: 30
  available: accumulator < 6 or stimulus not in ['a11', 'a24']

model:
  family: race
  mu: 0 + stimulus + stimulus:match + (1 | stimulus:accumulator) + (1 + match | person)
  shift: 1
  contaminants: {rate: 1}
