<?php

namespace BatonTests\Bridges\Jobs;

use Baton\Laravel\Baton;
use Baton\Laravel\LockJob;
use Illuminate\Contracts\Queue\ShouldQueue;

use function BatonTests\Support\hear;
use function BatonTests\Support\say;

/** Laravel asks for its middleware when the event is fired, and queues that. */
final class Listener implements ShouldQueue
{
    public function middleware()
    {
        return [new LockJob(Baton::rule('checkout', goods: [1, 2], user: 3)->shared())];
    }

    public function handle()
    {
        say('listener') ?? hear();
    }
}
