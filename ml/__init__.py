"""The science of CTQA: arrays and dataclasses in, frozen dataclasses out, no Django."""
