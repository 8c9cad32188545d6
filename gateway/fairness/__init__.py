"""Sharing what one gateway has among its callers: slots, threads, memory and the event loop's time."""
