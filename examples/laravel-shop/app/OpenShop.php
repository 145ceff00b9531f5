<?php

namespace App;

use Illuminate\Console\Command;
use Illuminate\Support\Facades\DB;

final class OpenShop extends Command
{
    /** @var string */
    protected $signature = 'shop:open';

    /** @var string */
    protected $description = 'Start afresh, with 10 items of goods 1';

    public function handle(): void
    {
        file_put_contents(storage_path('shop.sqlite'), '');
        DB::unprepared('
            CREATE TABLE goods (id INTEGER PRIMARY KEY, stock INTEGER);
            CREATE TABLE orders (id INTEGER PRIMARY KEY, goods INTEGER, user INTEGER, payments INTEGER DEFAULT 0);
            INSERT INTO goods VALUES (1, 10);
        ');
    }
}
