"""Studies: games × methods × seeds × grids, as many ordinary runs under one folder."""
