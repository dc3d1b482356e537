"""How probekit keeps things on disk: atomic files, content keys, locked folders, finished stages."""
