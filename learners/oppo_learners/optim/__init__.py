"""How a gradient step is carried out, whatever the loss: Adam, minibatches, CPU threads and CUDA graphs."""
