"""From what the user asks for to a committed manifest: settings, listing, filtering and naming."""
