"""Tables, plots and pages: the parts that every feature's report is built from."""
