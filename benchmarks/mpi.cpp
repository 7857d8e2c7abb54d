// perftest's tag tests on MPI. Run it as two ranks.

#include <mpi.h>

#include "harness.hpp"

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  const auto chosen = harness::parse(argc, argv);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  harness::pin(chosen.cores.at(static_cast<std::size_t>(rank)));
  const bool client = rank == 0;
  const int peer = 1 - rank;
  const auto size = static_cast<int>(chosen.size);
  harness::buffer out(chosen.size);
  harness::buffer in(chosen.size);
  const auto send = [&](int length) { MPI_Send(out.data(), length, MPI_BYTE, peer, 0, MPI_COMM_WORLD); };
  const auto recv = [&](int length) {
    MPI_Recv(in.data(), length, MPI_BYTE, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  };

  const auto ping_pong = [&](std::uint64_t count) {
    for (; count > 0; --count) {
      if (client) send(size);
      recv(size);
      if (!client) send(size);
    }
  };
  const auto stream = [&](std::uint64_t count) {
    std::vector<MPI_Request> window(chosen.outstanding, MPI_REQUEST_NULL);
    for (std::size_t slot = 0; count > 0; --count) {
      MPI_Wait(&window[slot], MPI_STATUS_IGNORE);
      client ? MPI_Isend(out.data(), size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &window[slot])
             : MPI_Irecv(in.data(), size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &window[slot]);
      if (++slot == window.size()) slot = 0;
    }
    MPI_Waitall(static_cast<int>(window.size()), window.data(), MPI_STATUSES_IGNORE);
    client ? recv(0) : send(0);
  };
  const auto agree = [](std::uint64_t count) {
    MPI_Bcast(&count, 1, MPI_UINT64_T, 0, MPI_COMM_WORLD);
    MPI_Barrier(MPI_COMM_WORLD);
    return count;
  };
  harness::measure(chosen, client, agree,
                   [&](std::uint64_t count) { chosen.bandwidth() ? stream(count) : ping_pong(count); });
  MPI_Finalize();
}
