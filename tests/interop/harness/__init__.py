"""Starts gateways, clients and servers for the tests, and waits for their output."""
