// A trader on the C++ QuickFIX library. It logs on, offers 100, buys 40 of those, cancels the rest,
// and prints each report.
//
//   sudo apt-get install g++ libquickfix-dev
//   g++ -std=c++14 -Wno-deprecated -o client client.cpp -lquickfix -pthread
//   VENUE_PASSWORD=... ./client 127.0.0.1 9878 VENUE ALICE AAPL 587.25 FIX44.xml
//
// QuickFIX validates all that arrives against the last argument, the standard dictionary. It is in
// the folder spec of QuickFIX's source, and of quickfixgo's.

#include <quickfix/Application.h>
#include <quickfix/MessageStore.h>
#include <quickfix/Session.h>
#include <quickfix/SessionSettings.h>
#include <quickfix/SocketInitiator.h>
#include <quickfix/fix44/NewOrderSingle.h>
#include <quickfix/fix44/OrderCancelRequest.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <iostream>
#include <mutex>
#include <string>

namespace {

// QuickFIX calls a Trader on a thread of its own. Each request goes out when the one before is done.
class Trader : public FIX::Application {
 public:
  Trader(std::string password, std::string symbol, std::string price)
      : password_(std::move(password)), symbol_(std::move(symbol)), price_(std::move(price)) {}

  // Returns what went wrong, or nothing once the rest is cancelled.
  std::string wait() {
    std::unique_lock<std::mutex> lock(mutex_);
    return ended_.wait_for(lock, std::chrono::minutes(1), [this] { return over_; }) ? fault_ : "no answer for a minute";
  }

  void onCreate(const FIX::SessionID&) override {}
  void onLogon(const FIX::SessionID& session) override {
    std::cout << "logged on" << std::endl;
    place("offer", FIX::Side_SELL, 100, FIX::TimeInForce_DAY, session);
  }
  void onLogout(const FIX::SessionID&) override { end("disconnected"); }
  void toApp(FIX::Message&, const FIX::SessionID&) noexcept override {}

  void toAdmin(FIX::Message& message, const FIX::SessionID& session) override {
    if (type(message) == FIX::MsgType_Logon) {
      message.setField(FIX::Username(session.getSenderCompID().getString()));
      message.setField(FIX::Password(password_));
    } else if (type(message) == FIX::MsgType_Reject) {
      end("the venue sent an invalid message: " + legible(message));
    }
  }

  void fromAdmin(const FIX::Message& message, const FIX::SessionID&) noexcept override {
    if (type(message) == FIX::MsgType_Reject || type(message) == FIX::MsgType_Logout) {
      end("refused: " + legible(message));
    }
  }

  void fromApp(const FIX::Message& report, const FIX::SessionID& session) noexcept override {
    const std::string id = field(report, FIX::FIELD::ClOrdID), what = field(report, FIX::FIELD::ExecType);
    if (type(report) != FIX::MsgType_ExecutionReport || what == "8") {
      return end("refused: " + legible(report));
    }
    if (id.compare(0, run_.size(), run_) != 0) {
      return;  // It is about an order of an earlier run.
    }
    const std::string name = id.substr(run_.size());
    std::cout << name << ": ";
    if (what == "0") {
      std::cout << "new";
    } else if (what == "4") {
      std::cout << "cancelled";
    } else {
      std::cout << "traded " << field(report, FIX::FIELD::LastQty) << " at " << field(report, FIX::FIELD::LastPx);
    }
    std::cout << ", " << field(report, FIX::FIELD::CumQty) << " filled, " << field(report, FIX::FIELD::LeavesQty) << " left" << std::endl;

    if (name == "offer" && what == "0") {
      place("bid", FIX::Side_BUY, 40, FIX::TimeInForce_IMMEDIATE_OR_CANCEL, session);
    } else if (name == "bid" && field(report, FIX::FIELD::LeavesQty) == "0") {
      FIX44::OrderCancelRequest cancel{FIX::OrigClOrdID(run_ + "offer"), FIX::ClOrdID(run_ + "cancel"), FIX::Side(FIX::Side_SELL), FIX::TransactTime()};
      cancel.set(FIX::Symbol(symbol_));
      FIX::Session::sendToTarget(cancel, session);
    } else if (name == "cancel") {
      end("");
    }
  }

 private:
  void place(const std::string& name, char side, int quantity, char timeInForce, const FIX::SessionID& session) {
    FIX44::NewOrderSingle order{FIX::ClOrdID(run_ + name), FIX::Side(side), FIX::TransactTime(), FIX::OrdType(FIX::OrdType_LIMIT)};
    order.set(FIX::Symbol(symbol_));
    order.set(FIX::OrderQty(quantity));
    order.set(FIX::TimeInForce(timeInForce));
    order.setField(FIX::FIELD::Price, price_);  // As text, since a double could miss the tick.
    FIX::Session::sendToTarget(order, session);
  }

  // Only the first end counts.
  void end(const std::string& fault) {
    std::lock_guard<std::mutex> lock(mutex_);
    if (!over_) {
      over_ = true;
      fault_ = fault;
      ended_.notify_one();
    }
  }

  static std::string field(const FIX::FieldMap& fields, int tag) { return fields.isSetField(tag) ? fields.getField(tag) : ""; }
  static std::string type(const FIX::Message& message) { return field(message.getHeader(), FIX::FIELD::MsgType); }
  static std::string legible(const FIX::Message& message) {
    std::string text = message.toString();
    std::replace(text.begin(), text.end(), '\x01', '|');
    return text;
  }

  const std::string password_, symbol_, price_;
  // A ClOrdID may be used only once a day, so each starts with the time.
  const std::string run_ = std::to_string(std::chrono::system_clock::now().time_since_epoch().count()) + "-";
  std::mutex mutex_;
  std::condition_variable ended_;
  bool over_ = false;
  std::string fault_;
};

}  // namespace

int main(int argc, char** argv) try {
  const char* password = std::getenv("VENUE_PASSWORD");
  if (argc != 8 || password == nullptr) {
    std::cerr << "usage: VENUE_PASSWORD=... client HOST PORT VENUE_COMP_ID COMP_ID SYMBOL PRICE DICTIONARY\n";
    return 2;
  }
  FIX::Dictionary session;
  session.setString("ConnectionType", "initiator");
  session.setString("SocketConnectHost", argv[1]);
  session.setString("SocketConnectPort", argv[2]);
  session.setString("DataDictionary", argv[7]);
  session.setString("StartTime", "00:00:00");
  session.setString("EndTime", "00:00:00");
  session.setInt("HeartBtInt", 30);
  session.setInt("LogonTimeout", 30);
  session.setBool("UseDataDictionary", true);
  session.setBool("ResetOnLogon", true);  // Its sequence numbers are only in memory.
  FIX::SessionSettings settings;
  settings.set(FIX::SessionID(FIX::BeginString_FIX44, argv[4], argv[3]), session);

  Trader trader(password, argv[5], argv[6]);
  FIX::MemoryStoreFactory store;
  FIX::SocketInitiator initiator(trader, store, settings);
  initiator.start();
  const std::string fault = trader.wait();
  initiator.stop();
  if (!fault.empty()) {
    std::cerr << fault << '\n';
  }
  return fault.empty() ? 0 : 1;
} catch (const std::exception& e) {
  std::cerr << e.what() << '\n';
  return 1;
}
