#pragma once
#include <cstdlib>
#include <string>
inline float knob(const char* name, float usual) {
  const char* text = std::getenv((std::string("KNOB_") + name).c_str());
  return text != nullptr ? std::atof(text) : usual;
}
