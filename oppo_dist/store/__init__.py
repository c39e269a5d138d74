"""The files of runs and studies: their formats, and how they are written and read. Only a driver writes them."""
