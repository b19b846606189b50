"""Makes a package of a suite that was distributed without this file."""
