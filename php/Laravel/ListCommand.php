<?php

declare(strict_types=1);

namespace Baton\Laravel;

use Baton\Locks;
use Baton\Support\Listing;
use Illuminate\Console\Command;
use Illuminate\Support\Facades\Cache;
use Symfony\Component\Console\Output\OutputInterface;

final class ListCommand extends Command
{
    /** @var string */
    protected $signature = 'baton:locks {--store= : List the Cache::lock() locks of this cache store instead}';

    /** @var string */
    protected $description = 'List the locks that are held, and who waits for them';

    public function handle(): int
    {
        $name = (string) $this->input->getOption('store');
        /** @var object $source */
        $source = $name !== '' ? Cache::store($name)->getStore() : Baton::getFacadeRoot();
        if (!$source instanceof Locks && !$source instanceof LeaseStore) {
            $this->error('That store does not lock through Baton. It must be a Redis store, with "cache_locks" on.');
            return self::FAILURE;
        }
        $this->output->writeln(Listing::of($source->statuses()), OutputInterface::OUTPUT_RAW);
        return self::SUCCESS;
    }
}
