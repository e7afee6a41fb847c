// What most stages need. Include activity.hpp, device.hpp, inputs.hpp, kit.hpp, literals.hpp,
// mesh.hpp, nesting.hpp, paged.hpp, ranks.hpp, runtime.hpp, samples.hpp and store.hpp by name.
#pragma once

#include <ATen/ATen.h>

#include "trainyard/callback.hpp"
#include "trainyard/checkpointer.hpp"
#include "trainyard/communicator.hpp"
#include "trainyard/data.hpp"
#include "trainyard/digest.hpp"
#include "trainyard/error.hpp"
#include "trainyard/export.hpp"
#include "trainyard/files.hpp"
#include "trainyard/image.hpp"
#include "trainyard/logger.hpp"
#include "trainyard/module.hpp"
#include "trainyard/nodes.hpp"
#include "trainyard/optimizer.hpp"
#include "trainyard/services.hpp"
