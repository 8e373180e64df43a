//! whisper.cpp's model file.
