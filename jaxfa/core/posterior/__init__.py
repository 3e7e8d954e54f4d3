"""The mode and the mean of each person's factors, given ordinal and continuous answers."""
