# trainyard_add_plugin(NAME SOURCE...) builds NAME.so against the SDK.
function(trainyard_add_plugin name)
  add_library(${name} MODULE ${ARGN})
  target_link_libraries(${name} PRIVATE Trainyard::sdk)
  # A symbol that only the host has must fail the link, not the load.
  if(NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
    target_link_options(${name} PRIVATE LINKER:--no-undefined)
  endif()
  set_target_properties(${name} PROPERTIES
    PREFIX "" CXX_VISIBILITY_PRESET hidden CXX_SCAN_FOR_MODULES OFF)
endfunction()
