#!/bin/sh
# Makes speech.flac, the clip that `wgc verify` listens to by default. Needs espeak-ng and sox.
set -eu
text="The weather was cold this morning, so we stayed at home and read a book. \
In the afternoon, the sun came out, and the children went to play in the garden."
espeak-ng -v en-us -s 150 --stdout "$text" | sox -R -D -t wav - -r 16000 -b 16 -C 8 --comment "" "$(dirname "$0")/speech.flac" gain -3
