// An all-to-all shuffle: each rank sends every number to the rank that owns it.
//
//   mpirun -n 4 shuffle

#include <coucx/coucx.hpp>
#include <coucx/interop/pmix.hpp>
#include <iostream>

#include "../local_pair.hpp"

namespace {

constexpr std::uint64_t numbers_per_rank = 200'000;

/// [shuffle]
coucx::task<> shuffle(coucx::event_loop& loop) {
  auto job = co_await coucx::pmix_job::join(loop);
  std::vector<std::vector<std::uint64_t>> outgoing(job.size());
  for (std::uint64_t i = 0; i < numbers_per_rank; ++i) {
    const std::uint64_t number = (job.rank() * numbers_per_rank) + i;
    outgoing[number % job.size()].push_back(number);
  }

  // The tag says who is sending.
  std::vector<std::vector<std::uint64_t>> incoming(job.size(), std::vector<std::uint64_t>(numbers_per_rank));
  coucx::task_group transfers;
  for (unsigned rank = 0; rank < job.size(); ++rank) {
    transfers.spawn(job.peer(rank).tag_send(outgoing[rank], job.rank()));
    transfers.spawn(job.worker().tag_recv(incoming[rank], rank), [&incoming, rank](coucx::tag_info got) {
      incoming[rank].resize(got.size / sizeof(std::uint64_t));
    });
  }
  co_await transfers.join();
  /// [shuffle]

  std::uint64_t expected = job.rank();
  for (const auto& part : incoming) {
    for (const std::uint64_t number : part) {
      if (number != std::exchange(expected, expected + job.size()))
        throw std::runtime_error("a number went astray");
    }
  }
  if (expected < job.size() * numbers_per_rank) throw std::runtime_error("numbers are missing");
  std::cout << "rank " + std::to_string(job.rank()) + " of " + std::to_string(job.size()) +
                   " has its numbers, over " + job.peer((job.rank() + 1) % job.size()).transports().front() +
                   '\n';
  co_await job.leave();
}

}  // namespace

int main() {
  return examples::guarded("shuffle", [] {
    coucx::event_loop loop;
    loop.run(shuffle(loop));
    return 0;
  });
}
