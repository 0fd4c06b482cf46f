"""Any mixture, within a declared set, of groups whose own distributions stay fixed."""
