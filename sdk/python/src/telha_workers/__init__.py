"""The workers that come with Telha, one command each."""
