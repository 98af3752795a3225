"""The server as a part of `follow --listen`."""
