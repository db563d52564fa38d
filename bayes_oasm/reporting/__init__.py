"""Tables, plots and pages for people to read. They take arrays and tables, never `Results`."""
