#pragma once

// Runs an example's server and client as two processes on loopback.

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <exception>
#include <functional>
#include <iostream>
#include <system_error>

namespace examples {

/// Gives the exit code of `body`, or prints its exception and gives 1.
inline int guarded(const char* name, const std::function<int()>& body) {
  try {
    return body();
  } catch (const std::exception& failure) {
    std::cerr << name << ": " << failure.what() << '\n';
    return 1;
  }
}

/// A server calls this with its port once it is listening.
using announce = std::function<void(std::uint16_t)>;

/// Forks before either side touches UCX. With `interrupt`, the server gets SIGINT when the client is done.
inline int run_local_pair(const char* name, const std::function<int(const announce&)>& server,
                          const std::function<int(std::uint16_t)>& client, bool interrupt) {
  ::setenv("UCX_NET_DEVICES", "lo", 0);
  std::array<int, 2> pipe{};
  const pid_t child = ::pipe(pipe.data()) == 0 ? ::fork() : -1;
  if (child < 0) throw std::system_error(errno, std::system_category(), "fork");
  if (child == 0) {
    ::prctl(PR_SET_PDEATHSIG, SIGTERM);
    const auto tell = [&](std::uint16_t port) {
      if (::write(pipe[1], &port, sizeof(port)) < 0)
        throw std::system_error(errno, std::system_category(), "write");
    };
    std::exit(guarded(name, [&] { return server(tell); }));
  }
  ::close(pipe[1]);
  std::uint16_t port = 0;
  const int code = ::read(pipe[0], &port, sizeof(port)) > 0 ? guarded(name, [&] { return client(port); }) : 1;
  if (interrupt || code != 0) ::kill(child, code == 0 ? SIGINT : SIGTERM);
  int status = 0;
  ::waitpid(child, &status, 0);
  return code != 0 || status != 0 ? 1 : 0;
}

}  // namespace examples
