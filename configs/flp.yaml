# The French Lexicon Project (Ferrand and others, 2010): 1.9 million lexical decisions by 959 people.
# The data are `flp` in the R package rogme: save them as CSV and pass them with --data.
data:
  person: participant
  stimulus: condition
  accuracy: acc
  time_unit: ms
  exclude: ["rt <= 0"]
  # The first 30 people had a shorter deadline. A time-out is recorded as an error at the deadline.
  derive: {limit: 2000 - 500 * (participant <= 30)}
  timeout: acc == 0 and rt == limit
  deadline: limit

model:
  family: race
