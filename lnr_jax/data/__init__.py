"""Tables in, checked and labelled arrays out."""
