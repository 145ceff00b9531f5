<?php

declare(strict_types=1);

namespace Baton\Laravel\Commands;

use Baton\Laravel\LeaseStore;
use Baton\Support\Listing;
use Illuminate\Support\Facades\Cache;

final class ListCommand extends Command
{
    /** @var string */
    protected $signature = 'baton:locks {--store= : List the Cache::lock() locks of this cache store instead}';

    /** @var string */
    protected $description = 'List the locks that are held, and who waits for them';

    public function handle(): int
    {
        $name = (string) $this->input->getOption('store');
        if ($name === '') {
            return $this->console()->list();
        }
        $store = Cache::store($name)->getStore();
        if (!$store instanceof LeaseStore) {
            $this->error('That store does not lock through Baton. It must be a Redis store, with "cache_locks" on.');
            return self::FAILURE;
        }
        $this->print(Listing::of($store->statuses()));
        return self::SUCCESS;
    }
}
