"""`ssl-prob label`: a page on this machine that shows one row at a time, while a second process refits."""
