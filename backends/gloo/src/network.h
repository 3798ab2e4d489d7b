// A rank's connections to all others. Every wait on them has a deadline, and names the peer that it is for.

#pragma once

#include <algorithm>
#include <atomic>
#include <deque>
#include <future>
#include <stdexcept>
#include <vector>

#include <gloo/context.h>
#include <gloo/transport/tcp/context.h>

#include "inside.h"

namespace oarlock {

// The exception for a peer that has closed its connection, or does not answer.
struct Lost {
  int peer;
  bool is_silent;
};

// Besides serving Gloo's algorithms, it carries messages into mailboxes. Those are in place from the start, so
// a message takes one write, where Gloo's other transfers take three and a round trip.
class Network : public tcp::Context {
 public:
  // Any thread may set `stop`, which ends every wait.
  Network(std::shared_ptr<tcp::Device> device, int rank, int size, Clock::duration patience,
          const std::atomic<bool>& stop)
      : tcp::Context(std::move(device), rank, size), patience_(patience), stop_(stop), links_(size) {}

  ~Network() override {
    each_pair(&Connection::hang_up);
    each_pair(&Connection::release);
  }

  // Listens for a peer, and gives the address that it must be told.
  std::vector<char> listen(int peer, size_t mailboxes, size_t mailbox_bytes) {
    pairs_[peer] = std::make_unique<Connection>(this, device_.get(), peer);
    Link& link = links_[peer];
    link.alarm = receiver(peer, kAlarm, &link.alarm_byte, 1);
    for (size_t index = 0; index < mailboxes; index++) {
      Mailbox& mailbox = link.mailboxes.emplace_back();
      mailbox.bytes.reset(new char[mailbox_bytes]);
      mailbox.buffer = receiver(peer, kFirstMailbox + index, mailbox.bytes.get(), mailbox_bytes);
    }
    return pair(peer).address().bytes();
  }

  void connect(int peer, const std::vector<char>& address, Clock::duration limit) {
    auto connected = std::async(std::launch::async, [&] { pair(peer).connect(address); });
    if (connected.wait_for(limit) == std::future_status::timeout) {
      pair(peer).release();
      throw Lost{peer, true};
    }
    connected.get();
    pair(peer).stop_pacing_within_host();
  }

  // Starts to send to the peer's next mailbox, which the caller must know to be free.
  void post(int peer, const void* address, size_t bytes) {
    Link& link = links_[peer];
    send(peer, kFirstMailbox + link.posted++ % link.mailboxes.size(), address, bytes);
  }

  // Waits until the oldest open message to the peer has left, and the next from it has come.
  const char* collect(int peer) {
    Link& link = links_[peer];
    Mailbox& mailbox = link.mailboxes[link.collected++ % link.mailboxes.size()];
    await(*mailbox.buffer, Direction::kReceive, peer);
    await(*link.sends.front(), Direction::kSend, peer);
    link.sends.pop_front();
    return mailbox.bytes.get();
  }

  // Lets go of the memory of messages that have not left, whose connection is then useless.
  void cancel(int peer) {
    auto& sends = links_[peer].sends;
    while (!sends.empty() && take(*sends.front(), Direction::kSend)) {
      sends.pop_front();
    }
    if (!sends.empty()) {
      pair(peer).release();
    }
  }

  std::unique_ptr<gloo::transport::UnboundBuffer> createUnboundBuffer(void* address, size_t bytes) override {
    return std::make_unique<Watched>(*this, address, bytes);
  }

 private:
  // How often a wait looks for a stop, an alarm, or a broken connection that Gloo has not reported.
  static constexpr Clock::duration kGlance = std::chrono::milliseconds(50);
  static constexpr int kAlarm = 0, kFirstMailbox = 1;

  struct Mailbox {
    std::unique_ptr<char[]> bytes;
    std::unique_ptr<tcp::Buffer> buffer;
  };

  struct Link {
    std::vector<Mailbox> mailboxes;
    size_t posted = 0, collected = 0;
    std::deque<std::unique_ptr<tcp::Buffer>> sends;
    char alarm_byte = 0;
    std::unique_ptr<tcp::Buffer> alarm;

    Link() = default;
    Link(const Link&) = delete;
  };

  // What Gloo's algorithms get for a buffer, so that they wait as the network does.
  class Watched : public gloo::transport::UnboundBuffer {
   public:
    Watched(Network& network, void* address, size_t bytes) : UnboundBuffer(address, bytes), network_(network) {}

    void send(int peer, uint64_t slot, size_t offset, size_t bytes) override {
      auto& buffer = start(sends_, peer, offset, bytes);
      blaming(peer, [&] { buffer.send(peer, slot, 0, buffer.size); });
    }

    void recv(int peer, uint64_t slot, size_t offset, size_t bytes) override {
      auto& buffer = start(receives_, peer, offset, bytes);
      blaming(peer, [&] { buffer.recv(peer, slot, 0, buffer.size); });
    }

    bool waitSend(int* peer, std::chrono::milliseconds) override {
      return finish(sends_, Direction::kSend, peer);
    }

    bool waitRecv(int* peer, std::chrono::milliseconds) override {
      return finish(receives_, Direction::kReceive, peer);
    }

    void recv(std::vector<int>, uint64_t, size_t, size_t) override { refuse(); }
    void abortWaitSend() override { refuse(); }
    void abortWaitRecv() override { refuse(); }

   private:
    using Transfers = std::deque<std::pair<int, std::unique_ptr<UnboundBuffer>>>;

    static void refuse() { throw std::logic_error("this version of Gloo uses its buffers in an unknown way"); }

    tcp::UnboundBuffer& start(Transfers& transfers, int peer, size_t offset, size_t bytes) {
      char* address = static_cast<char*>(ptr) + offset;
      auto buffer = network_.tcp::Context::createUnboundBuffer(address, std::min(bytes, size - offset));
      return static_cast<tcp::UnboundBuffer&>(*transfers.emplace_back(peer, std::move(buffer)).second);
    }

    bool finish(Transfers& transfers, Direction direction, int* peer) {
      auto& [own_peer, buffer] = transfers.at(0);
      network_.await(static_cast<tcp::UnboundBuffer&>(*buffer), direction, own_peer);
      if (peer != nullptr) {
        *peer = own_peer;
      }
      transfers.pop_front();
      return true;
    }

    Network& network_;
    Transfers sends_, receives_;
  };

  template <typename Work>
  static void blaming(int peer, Work work) {
    try {
      work();
    } catch (const gloo::IoException&) {
      throw Lost{peer, false};
    }
  }

  template <typename Buffer>
  static bool take(Buffer& buffer, Direction direction, Clock::duration limit = {}) {
    return InsideBuffer<Buffer>::take(buffer, direction, limit);
  }

  // A rank waits for few others, so the one that it waits for may itself be waiting, and since a later
  // time. The first to lose patience therefore alarms all, and each then names its own peer at once.
  template <typename Buffer>
  void await(Buffer& buffer, Direction direction, int peer) {
    const auto deadline = Clock::now() + patience_;
    while (!take(buffer, direction, std::min(kGlance, deadline - Clock::now()))) {
      if (pair(peer).is_closed()) {
        if (take(buffer, direction)) {
          return;
        }
        throw Lost{peer, false};
      }
      if (stop_) {
        throw std::runtime_error("the call was abandoned");
      }
      auto is_alarmed = [](Link& link) { return link.alarm && take(*link.alarm, Direction::kReceive); };
      if (std::any_of(links_.begin(), links_.end(), is_alarmed)) {
        throw Lost{peer, true};
      }
      if (Clock::now() >= deadline) {
        raise_alarm();
        throw Lost{peer, true};
      }
    }
  }

  void raise_alarm() {
    for (int peer = 0; peer < size; peer++) {
      try {
        if (peer != rank) {
          send(peer, kAlarm, "!", 1);
        }
      } catch (const Lost&) {
        // That one has stopped already.
      }
    }
  }

  void send(int peer, int mailbox, const void* address, size_t bytes) {
    auto buffer = pair(peer).createSendBuffer(slot(mailbox, rank < peer), const_cast<void*>(address), bytes);
    auto& kept = links_[peer].sends.emplace_back(static_cast<tcp::Buffer*>(buffer.release()));
    blaming(peer, [&] { kept->send(0, bytes); });
  }

  std::unique_ptr<tcp::Buffer> receiver(int peer, int mailbox, void* address, size_t bytes) {
    auto buffer = pair(peer).createRecvBuffer(slot(mailbox, peer < rank), address, bytes);
    return std::unique_ptr<tcp::Buffer>(static_cast<tcp::Buffer*>(buffer.release()));
  }

  // The directions have slots of their own, as a sending buffer frees its slot at its own end too.
  static int slot(int mailbox, bool is_upwards) { return 2 * mailbox + is_upwards; }

  Connection& pair(int peer) { return static_cast<Connection&>(*getPair(peer)); }

  void each_pair(void (Connection::*action)()) {
    for (int peer = 0; peer < size; peer++) {
      if (getPair(peer)) {
        (pair(peer).*action)();
      }
    }
  }

  const Clock::duration patience_;
  const std::atomic<bool>& stop_;
  std::vector<Link> links_;
};

// The network, as Gloo's algorithms want it.
struct Group : gloo::Context {
  explicit Group(std::shared_ptr<Network> network) : gloo::Context(network->rank, network->size) {
    transportContext_ = std::move(network);
  }
};

}  // namespace oarlock
