"""What a row shows: `loader` fetches and hashes it, and `image` or `video` prepares it."""
