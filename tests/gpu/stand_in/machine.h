// The machine that the stand-in libraries describe. Tests change it through STAND_IN_ variables.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <string>

inline long setting(const char* name, long usual) {
    const char* text = getenv((std::string("STAND_IN_") + name).c_str());
    return text ? strtol(text, nullptr, 0) : usual;
}

inline int card_count() { return setting("CARDS", 2); }

inline std::string bus_id(int card) { return "0000:1" + std::to_string(card) + ":00.0"; }
