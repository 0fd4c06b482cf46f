"""Records, shown: as ranked rows, a static site and tables to export. No method runs here."""
