"""The job that sets pods' deletion costs, so that idle pods go first in a scale-in."""
