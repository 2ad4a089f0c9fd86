"""Gossip under Flower, which finds the nodes and collects the result. The nodes talk to each other."""
