<?php

namespace BatonTests\Support;

/** An event loop of timers for Fibers. */
final class Scheduler
{
    private \SplPriorityQueue $timers;

    public function __construct()
    {
        $this->timers = new \SplPriorityQueue();
        $this->timers->setExtractFlags(\SplPriorityQueue::EXTR_BOTH);
        \Baton\suspendWith($this->sleep(...));
    }

    public function go(callable $code)
    {
        $this->timers->insert(new \Fiber($code), -hrtime(true));
    }

    public function sleep($seconds)
    {
        $this->timers->insert(\Fiber::getCurrent(), -hrtime(true) - (int) ($seconds * 1e9));
        \Fiber::suspend();
    }

    public function run()
    {
        while (!$this->timers->isEmpty()) {
            ['data' => $fiber, 'priority' => $due] = $this->timers->extract();
            ($early = intdiv(-$due - hrtime(true), 1000)) > 0 && usleep($early);
            $fiber->isStarted() ? $fiber->resume() : $fiber->start();
        }
    }
}
