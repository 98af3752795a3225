"""The alerts file. Its code is blocking and thread-safe, and each change is durable."""
