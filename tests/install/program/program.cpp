// Trains the pipeline that it is given, with the settings that follow.
#include <iostream>
#include <trainyard/error.hpp>
#include <trainyard/runtime.hpp>

int main(int count, char** words) {
  try {
    std::cout << to_json(trainyard::run_pipeline({words[1]}, {words + 2, words + count})) << '\n';
  } catch (const trainyard::Error& error) {
    std::cout << "caught: " << error.what() << '\n';
  }
}
