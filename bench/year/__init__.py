"""Cases 14 to 21: a year of minutes, read once by a new process."""
