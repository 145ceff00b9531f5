<?php

namespace BatonTests\Bridges\Jobs;

use Baton\Laravel\Baton;
use Baton\Laravel\LockJob;
use Illuminate\Bus\Queueable;
use Illuminate\Contracts\Queue\ShouldQueue;
use Illuminate\Queue\InteractsWithQueue;
use Illuminate\Queue\Middleware\WithoutOverlapping;
use Illuminate\Support\Facades\DB;

use function BatonTests\Support\hear;
use function BatonTests\Support\say;

/** Does what its name says, tells the test, and waits for it. */
class Job implements ShouldQueue
{
    use InteractsWithQueue;
    use Queueable;

    public $tries;
    public $timeout;
    private static array $leaked = [];

    public function __construct(public string $name)
    {
        $this->timeout = $name === 'hangs' ? 1 : null;
    }

    public function middleware()
    {
        return match ($this->name) {
            'locked' => [new LockJob(Baton::rule('checkout', goods: 1, user: 2), releaseAfter: 60)],
            'hangs', 'after it' => [new LockJob('goods:1')],
            'dropped' => [new LockJob('goods:1', releaseAfter: null)],
            'without overlapping' => [new WithoutOverlapping('key', 60)],
            default => [],
        };
    }

    public function handle()
    {
        if ($this->name === 'hangs') {
            sleep(600);
        } elseif ($this->name === 'leaks a transaction') {
            DB::beginTransaction();
            Baton::lock('leak')->synchronized(fn () => DB::table('goods')->update(['stock' => 0]));
        } elseif (str_starts_with($this->name, 'leaks')) {
            self::$leaked[] = Baton::lock('leak')->acquire();
            dispatch((new self('quiet'))->onConnection('sync'));
        }
        if ($this->name !== 'quiet') {
            say($this->name === 'counts' ? (int) DB::table('goods')->value('stock') : $this->name);
            hear();
        }
        str_ends_with($this->name, 'throws') && throw new \Exception('The job failed');
    }
}
