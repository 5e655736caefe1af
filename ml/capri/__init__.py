"""CAPRI-CT: an ensemble of variational autoencoders from image patches and settings to SNR."""
