# An ordinary Sidekiq app. Its jobs write a ledger, which is how "nothing lost" is proved.

require "sidekiq"

class Work
  include Sidekiq::Worker

  def perform(seconds)
    record("started")
    sleep seconds
    record("finished")
  end

  def record(event)
    File.write(ENV.fetch("APP_LEDGER"), "#{event} #{jid} #{Time.now.to_f} #{Process.pid}\n", mode: "a")
  end
end
