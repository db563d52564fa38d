"""How any result reaches a page, a notebook, a terminal or a file. It knows no kind of result."""
