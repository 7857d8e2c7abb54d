#pragma once

#include <string>

#include "../local_pair.hpp"
#include "plan.hpp"

namespace perftest {

/// Serves one client, which chooses the test.
int run_server(const std::string& bind, std::uint16_t port, const examples::announce& listening);
int run_client(const std::string& host, std::uint16_t port, const plan& test, const schedule& runs);

}  // namespace perftest
