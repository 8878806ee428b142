# The hierarchical race of Nicenboim, Schad and Vasishth, Introduction to Bayesian Data Analysis for Cognitive
# Science, chapter 18, on British Lexicon Project data (Keuleers, Lacey, Rastle and Brysbaert, 2012).
# The data are in the R package bcogsci: save them as CSV and pass them with --data.
data:
  person: subj
  stimulus: lex
  accuracy: acc
  accumulators: [word, non-word]
  time_unit: ms
  derive:
    # The book subtracts its slopes, so these are minus its predictors.
    lexicality: 0.5 - (lex == 'word')
    rarity: -center(log(freq + 0.01))

model:
  family: race
  mu: >-
    0 + accumulator + accumulator:lexicality + accumulator:rarity
    + (0 + accumulator + accumulator:lexicality + accumulator:rarity | person)
  sigma: 1
  shift: 1
  contaminants: {rate: 1, density: uniform}
  priors:
    mu_accumulator: normal(6 - log(1000), 1)    # the book's times are in ms
    mu_*: normal(0, 0.5)
    sd_*: normal(0.1, 0.1)
    cor_*: lkj(2)
    sigma: normal(0.5, 0.2)
    shift: lognormal(log(0.2), 0.3)
    contaminant_rate: beta(0.9, 70)
