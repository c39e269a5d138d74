"""This package carries out gradient steps, whatever the loss, with Adam, minibatches, CPU threads and CUDA graphs."""
